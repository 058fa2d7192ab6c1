import { translator } from "../i18n.js";

export const t = translator({
  "Bounced": "반송",
  "Reported as spam": "스팸 신고",
  "Added by hand": "직접 추가",
  "{email} gets no more email.": "이제 {email} 주소로 메일을 보내지 않습니다.",
  "Suppressions": "발송 차단",
  "Email addresses that get no mail, because it bounced or was reported as spam.":
    "반송되었거나 스팸으로 신고되어 메일을 보내지 않는 주소입니다.",
  "Stop email to an address": "차단할 주소 추가",
  "Email address": "이메일 주소",
  "Every app": "모든 앱",
  "Suppress": "차단",
  "Search": "검색",
  "Send email to {email} again?": "{email} 주소로 다시 메일을 보낼까요?",
  "Erased user": "삭제된 사용자",
  "Mail that bounces or is reported again harms your reputation as a sender.":
    "다시 반송되거나 신고되면 발신자 평판이 떨어집니다.",
  "Remove it": "해제하기",
  "Remove": "해제",
  "The entry is removed.": "차단을 해제했습니다.",
  "Reason": "사유",
  "Source": "출처",
  "Added": "추가 시각",
  "No suppressed addresses found": "차단된 주소가 없습니다",
});
