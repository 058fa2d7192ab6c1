"""The vendors of SMS, AlimTalk and email, which take a message now and deliver it later."""
