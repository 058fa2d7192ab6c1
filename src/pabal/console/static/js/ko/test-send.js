import { translator } from "../i18n.js";

export const t = translator({
  "Nothing sent yet": "아직 보낸 메시지가 없습니다",
  "The message's timeline will appear here.": "메시지를 보내면 여기에 타임라인이 표시됩니다.",
  "Open this message": "메시지 상세 보기",
  "One real message, through the same path as any other.":
    "다른 메시지와 같은 경로로 실제 메시지 한 건을 보냅니다.",
  "Send to": "수신자 유형",
  "Recipient": "수신자",
  "In place of a title and body.": "제목과 본문 대신 사용합니다.",
  "Fallback": "대체 발송",
  "None": "없음",
  "Variables": "변수",
  "One name=value on each line.": "한 줄에 하나씩 이름=값 형식으로 입력하세요.",
  "Keep the content in history": "이력에 내용 보관",
  "Send": "보내기",
  "“{line}” is not name=value.": "이름=값 형식이 아닙니다: “{line}”",
  "Send the same message again?": "같은 메시지를 다시 보낼까요?",
  "The recipient will get it a second time.": "수신자가 같은 메시지를 한 번 더 받습니다.",
  "Send again": "다시 보내기",
  "It may have been sent": "발송되었을 수 있습니다",
  "Press Send again to find out. It will not be sent twice.":
    "보내기를 다시 눌러 확인하세요. 두 번 발송되지는 않습니다.",
  "Not sent": "발송하지 않았습니다",
  "The form says why.": "이유는 입력란 아래에 표시됩니다.",
});
