"""The ways to reach a person: push, SMS, AlimTalk and email."""
