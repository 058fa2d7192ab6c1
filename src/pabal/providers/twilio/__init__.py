"""Text messages, through Twilio's Messages API."""

from pabal.providers.twilio.provider import Twilio
from pabal.providers.twilio.settings import TwilioSettings

__all__ = ["Twilio", "TwilioSettings"]
