"""NHN Cloud: SMS and LMS through its SMS product, AlimTalk through KakaoTalk Bizmessage."""

from pabal.providers.nhn.provider import Nhn
from pabal.providers.nhn.settings import NhnSettings

__all__ = ["Nhn", "NhnSettings"]
