import { translator } from "../i18n.js";

export const t = translator({
  "Export": "내보내기",
  "Send to {n|recipient|recipients}?": "{n}명에게 발송할까요?",
  "By {channel} in the {lane} lane, at {time}.":
    "{channel} 채널, {lane} 레인으로 {time}에 발송합니다.",
  "By {channel} in the {lane} lane, starting now.":
    "{channel} 채널, {lane} 레인으로 지금 바로 발송합니다.",
  "{n|bad row|bad rows} will be skipped.": "오류가 있는 {n}개 행은 제외합니다.",
  "Start sending": "발송 시작",
  "Delete this campaign?": "이 캠페인을 삭제할까요?",
  "Nothing has been sent.": "아직 발송된 메시지는 없습니다.",
  "Delete it": "삭제하기",
  "Skip bad rows and start": "오류 행 제외하고 시작",
  "Start": "시작",
  "Upload another file": "다른 파일 올리기",
  "Delete": "삭제",
  "Cancel this campaign?": "이 캠페인을 취소할까요?",
  "Whatever has not been sent never will be. This cannot be undone.":
    "아직 나가지 않은 메시지는 발송되지 않습니다. 되돌릴 수 없습니다.",
  "Cancel the campaign": "캠페인 취소하기",
  "Resume": "재개",
  "Pause": "일시 중지",
  "Cancel": "취소",
  "See its messages": "메시지 보기",
  "{done} of {recipients} done": "{recipients}건 중 {done}건 완료",
  "Queued so far": "대기열 등록",
  "Dry run": "사전 점검",
  "{kind} from “{heading}”": "{kind}: “{heading}” 열",
  "Rows": "전체 행",
  "Listed twice": "중복",
  "Bad rows": "오류 행",
  "What is wrong": "오류 내용",
  "The export has all the bad rows.": "오류 행 전체는 내보내기 파일에서 볼 수 있습니다.",
  "It costs up to {cost}.": "예상 비용은 최대 {cost}입니다.",
  "If every message falls back, that adds {cost}.":
    "모두 대체 발송될 경우 추가 비용은 {cost}입니다.",
  "A fallback channel will be skipped for {n} of the recipients.":
    "수신자 {n}명은 대체 발송을 건너뜁니다.",
  "Why it is skipped": "건너뛰는 이유",
  "Row": "행",
  "Sample": "미리 보기",
  "Row {row}, to {to}": "{row}행, 수신자 {to}",
  "Id": "ID",
  "Pace": "발송 속도",
  "{rate} a second": "초당 {rate}건",
});
