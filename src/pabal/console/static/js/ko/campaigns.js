import { translator } from "../i18n.js";

export const t = translator({
  "Detect": "자동 감지",
  "Bulk sends from a CSV or Excel file. Nothing goes out before you have seen the dry run.":
    "CSV나 엑셀 파일로 대량 발송합니다. 사전 점검 결과를 확인하기 전에는 발송되지 않습니다.",
  "New campaign": "새 캠페인",
  "Recent campaigns": "최근 캠페인",
  "One row each, with a column such as user, phone or email.":
    "한 행에 한 명씩, user, phone, email 같은 열에 적어 주세요.",
  "Choose": "선택",
  "Bulk: notices": "대량: 정보성 안내",
  "Ad: promotions": "광고: 홍보성 메시지",
  "{variable} is filled from each row.": "{variable} 자리에 각 행의 값이 들어갑니다.",
  "column": "열 이름",
  "Template, pace and time": "템플릿, 발송 속도, 예약",
  "Send at": "예약 시각",
  "Life in seconds": "유효 기간(초)",
  "How to read the file": "파일 읽기 옵션",
  "Heading of the recipients' column": "수신자 열의 제목",
  "That column holds": "수신자 열의 유형",
  "Sheet": "시트",
  "Encoding": "인코딩",
  "Upload for a dry run": "올리고 사전 점검",
  "Queued": "대기열 등록",
  "No campaigns yet": "아직 캠페인이 없습니다",
  "Upload a file above to begin one.": "위에서 파일을 올려 시작하세요.",
});
