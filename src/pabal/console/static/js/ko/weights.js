import { translator } from "../i18n.js";

export const t = translator({
  "Every process follows within two seconds.": "2초 안에 모든 프로세스에 반영됩니다.",
  "No vendors to choose between": "선택할 벤더가 없습니다",
  "Weights apply to SMS, AlimTalk and email.": "가중치는 문자, 알림톡, 이메일에 적용됩니다.",
  "How each channel's traffic is shared among its vendors.":
    "채널별 발송량을 벤더에 나누는 비율입니다.",
  "Receipts moved {carrier} numbers off {vendor} at {time}.":
    "{time}에 수신 결과가 나빠 {carrier} 번호를 {vendor} 대신 다른 벤더로 전환했습니다.",
  "Receipts moved numbers of unknown carrier off {vendor} at {time}.":
    "{time}에 수신 결과가 나빠 통신사를 모르는 번호를 {vendor} 대신 다른 벤더로 전환했습니다.",
  "Reset {name}?": "{name} 가중치를 초기화할까요?",
  "The weights in the settings file take over.": "설정 파일의 가중치로 돌아갑니다.",
  "Reset them": "초기화하기",
  "Reset": "초기화",
  "Change {name}": "{name} 가중치 변경",
  "Share": "비율",
  "Share of {provider}": "{provider} 비율",
  "Weight": "가중치",
  "Changed": "변경 시각",
  "By": "변경한 사람",
  "To": "변경 내용",
  "the settings file": "설정 파일 값",
  "As in the settings file.": "설정 파일의 값을 쓰고 있습니다.",
  "{provider} for {carrier}": "{provider} ({carrier})",
  "The same": "기본값과 같음",
  "Where every weight is zero, nothing is sent.":
    "가중치가 모두 0인 곳에는 아무것도 발송되지 않습니다.",
  "Change the weights of {name}?": "{name} 가중치를 변경할까요?",
  "Change them": "변경하기",
  "Save": "저장",
  "Close": "닫기",
  "Now": "현재",
  "Afterwards": "변경 후",
  "{name} changed these weights meanwhile": "그사이 {name} 님이 가중치를 변경했습니다",
  "Your change has not been saved.": "입력한 변경 내용은 저장되지 않았습니다.",
  "Replace their change": "덮어쓰기",
});
