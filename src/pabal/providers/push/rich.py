"""Puts a push's `image` and `link` where each platform looks for them."""

from pabal.domain.messages import Content
from pabal.providers.push.overrides import Json, merged


def rich_fcm_message(message: Json, content: Content) -> Json:
    """Return FCM's `message` object with the image and link, for Android, iOS and browsers.

    An app reads the link from `data`, where a `link` of the caller's own takes precedence.
    """
    extra: Json = {}
    if content.image:
        extra["notification"] = {"image": content.image}
        # On iOS the app's notification service extension fetches it, and runs only if told to.
        aps = {"mutable-content": 1}
        extra["apns"] = {"payload": {"aps": aps}, "fcm_options": {"image": content.image}}
    if content.link:
        extra["data"] = {"link": content.link}
        if content.link.startswith("https://"):  # FCM refuses any other for browsers.
            extra["webpush"] = {"fcm_options": {"link": content.link}}
    return merged(extra, message)


def rich_apns_payload(payload: Json, content: Content) -> Json:
    """Return an APNs payload with `image` and `link` beside `aps`, unless `data` has them."""
    extra: Json = {"link": content.link} if content.link else {}
    if content.image:
        extra |= {"aps": {"mutable-content": 1}, "image": content.image}
    return merged(extra, payload)
