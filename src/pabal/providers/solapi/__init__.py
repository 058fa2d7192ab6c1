"""Solapi: SMS, LMS and AlimTalk."""

from pabal.providers.solapi.provider import Solapi
from pabal.providers.solapi.settings import SolapiSettings

__all__ = ["Solapi", "SolapiSettings"]
