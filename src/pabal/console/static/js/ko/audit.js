import { translator } from "../i18n.js";

export const t = translator({
  "What people and admin keys did, from the console, the API and the command line.":
    "콘솔, API, 명령줄에서 누가 어떤 작업을 했는지 보여 줍니다.",
  "Who": "작업자",
  "Action": "작업",
  "When": "시각",
  "On": "대상",
  "Nothing on record": "기록이 없습니다",
  "Changes of weights, holds, replays and keys appear here.":
    "가중치 변경, 보류, 재발송, 키 관리 기록이 여기에 표시됩니다.",
  "Message, hold or campaign id": "메시지·보류·캠페인 ID",
});
