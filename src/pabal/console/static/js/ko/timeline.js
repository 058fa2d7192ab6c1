import { translator } from "../i18n.js";

export const t = translator({
  "{vendor} accepted it": "{vendor} 접수 완료",
  "{vendor} failed for now": "{vendor} 일시 실패",
  "{vendor} asked to slow down": "{vendor} 속도 제한",
  "{vendor} cannot carry it": "{vendor}에서 보낼 수 없는 메시지",
  "{vendor} gave no answer": "{vendor} 응답 없음",
  "{vendor} rejected it": "{vendor} 발송 거부",
  "{vendor} says that the address is gone": "{vendor} 응답: 없는 주소",
  "{vendor} says that the recipient opted out": "{vendor} 응답: 수신 거부한 수신자",
  "{vendor} refused the account": "{vendor} 계정 오류",
  "from {caller}": "호출자 {caller}",
  "Timeline": "타임라인",
  "More may happen.": "아직 처리 중입니다.",
  "Fallback to {channel} skipped": "{channel} 대체 발송 건너뜀",
  "Nothing went by {channel}": "{channel} 발송 없음",
  "By {channel}": "{channel} 발송",
  "Fallback to {channel}": "{channel} 대체 발송",
  "receipt from {vendor}": "{vendor} 수신 결과",
  "in {time}": "{time} 소요",
  "Cancel this message?": "이 메시지를 취소할까요?",
  "A call to a vendor that has already begun is not taken back.":
    "이미 시작된 벤더 호출은 되돌릴 수 없습니다.",
  "Cancel the message": "취소하기",
  "Cancel message": "메시지 취소",
  "Senders will know within two seconds.": "2초 안에 발송 프로세스에 반영됩니다.",
});
