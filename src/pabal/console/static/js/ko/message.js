import { translator } from "../i18n.js";

export const t = translator({
  "Opened": "열람",
  "Message": "메시지",
  "Category": "카테고리",
  "Sent in the digest": "묶음 메시지",
  "Not kept. History keeps it only if the request says {field}.":
    "보관하지 않았습니다. 요청에 {field} 옵션이 있을 때만 이력에 내용이 남습니다.",
  "Hidden. Only operators and admins see the content of other callers' messages.":
    "내용은 가려져 있습니다. 다른 호출자의 메시지 내용은 운영자와 관리자만 볼 수 있습니다.",
  "Audit entries": "감사 기록",
});
