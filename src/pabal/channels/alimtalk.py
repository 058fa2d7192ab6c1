"""AlimTalk: business notices delivered in the KakaoTalk messenger."""

from pabal.channels.base import Draft
from pabal.channels.phone import PhoneChannel
from pabal.domain.messages import Content
from pabal.infra.unicode import composed


class AlimTalkChannel(PhoneChannel):
    """A notice from a template that Kakao has approved. Kakao forbids advertisements."""

    name = "alimtalk"
    label = "AlimTalk"
    needs_approved_template = True
    fallbacks = ("sms",)

    def render(self, draft: Draft) -> Content:
        template = draft.approved_template()
        body = draft.text("alimtalk_body") or draft.text("body")
        return Content(body=body and composed(body), alimtalk=template)
