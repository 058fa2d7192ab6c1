"""Simulators of SMS, AlimTalk and email vendors, which accept now and deliver later."""
