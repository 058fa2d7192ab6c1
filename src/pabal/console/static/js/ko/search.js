import { translator } from "../i18n.js";

export const t = translator({
  "Find out what became of a message, newest first.":
    "메시지가 어떻게 처리되었는지 최신순으로 조회합니다.",
  "Export CSV": "CSV 내보내기",
  "Search": "검색",
  "User": "사용자",
  "Phone": "전화번호",
  "App of the user": "사용자의 앱",
  "Accepted": "접수 시각",
  "No messages found": "검색된 메시지가 없습니다",
  "Filters match whole values. Try fewer of them, or a wider time range.":
    "값이 정확히 일치해야 검색됩니다. 조건을 줄이거나 기간을 넓혀 보세요.",
});
