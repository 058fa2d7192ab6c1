"""Email, through any SMTP server."""

from pabal.providers.smtp.provider import Smtp
from pabal.providers.smtp.settings import SmtpSettings

__all__ = ["Smtp", "SmtpSettings"]
