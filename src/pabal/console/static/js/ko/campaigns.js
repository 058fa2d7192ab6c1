import { translator } from "../i18n.js";

export const t = translator({
  "Detect": "자동 감지",
  "Bulk sends to an audience or a file. Nothing goes out before you have seen the dry run.":
    "사용자 그룹이나 파일로 대량 발송합니다. 사전 점검 결과를 확인하기 전에는 발송되지 않습니다.",
  "Send to": "발송 대상",
  "A CSV or Excel file": "CSV 또는 엑셀 파일",
  "An audience of users": "조건에 맞는 사용자",
  "Conditions on attributes": "속성 조건",
  "One on each line. With none, it goes to everyone in the app.":
    "한 줄에 하나씩 적어 주세요. 비워 두면 앱의 모든 사용자에게 발송합니다.",
  "This condition is unclear, or repeats another: {line}":
    "조건을 읽을 수 없거나 다른 조건과 겹칩니다: {line}",
  "Locale": "언어",
  "Platform": "플랫폼",
  "Link": "링크",
  "Image URL": "이미지 URL",
  "Category": "카테고리",
  "Or at each user's local time": "또는 사용자별 현지 시각",
  "Count for a dry run": "대상 집계하고 사전 점검",
  "New campaign": "새 캠페인",
  "Recent campaigns": "최근 캠페인",
  "One row each, with a column such as user, phone or email.":
    "한 행에 한 명씩, user, phone, email 같은 열에 적어 주세요.",
  "Choose": "선택",
  "Bulk: notices": "대량: 정보성 안내",
  "Ad: promotions": "광고: 홍보성 메시지",
  "{variable} is filled from each row, or from each user's attributes.":
    "{variable} 자리에 각 행의 값이나 사용자 속성이 들어갑니다.",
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
  "Fill in the form above to begin one.": "위 양식을 채워 시작하세요.",
});
