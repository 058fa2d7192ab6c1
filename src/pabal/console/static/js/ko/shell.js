import { translator } from "../i18n.js";

export const t = translator({
  "{n} s": "{n}초",
  "{n} min": "{n}분",
  "{n} h": "{n}시간",
  "{n} d": "{n}일",
  "Pabal is not answering.": "Pabal이 응답하지 않습니다.",
  "Trying again.": "다시 연결하는 중입니다.",
  "The session has ended, or its key was revoked.": "세션이 만료되었거나 키가 폐기되었습니다.",
  "This browser is signed out, but the database cannot record that yet. If a key's cookie may have been copied, revoke the key.":
    "이 브라우저에서는 로그아웃했지만 데이터베이스에 아직 기록하지 못했습니다. 키의 쿠키가 유출되었을 수 있다면 키를 폐기하세요.",
  "Skip to content": "본문으로 건너뛰기",
  "Pages": "메뉴",
  "Signed in as {name}": "{name} 님",
  "Users": "사용자",
  "Templates": "템플릿",
  "Callers": "호출자",
  "Suppressions": "발송 차단",
  "Demo": "데모",
  "Theme": "테마",
  "Sign out": "로그아웃",
  "This page is not open to you": "이 페이지를 볼 권한이 없습니다",
  "Ask an administrator for a role or a key that allows it.":
    "관리자에게 필요한 역할이나 키를 요청하세요.",
  "Pabal has not answered since {time}. What you see is out of date.":
    "{time}부터 Pabal이 응답하지 않습니다. 지금 보이는 내용은 최신이 아닙니다.",
  "Sign in": "로그인",
  "API key": "API 키",
  "Make one with {command}": "키 만들기: {command}",
  "Stay signed in for 30 days": "30일 동안 로그인 유지",
  "Sign in with your company account": "회사 계정으로 로그인",
  "Or use an API key.": "또는 API 키로 로그인하세요.",
  "Your account is in no group that may use the console. Ask an administrator to add you to one, then sign in again.":
    "이 계정은 콘솔을 사용할 수 있는 그룹에 속해 있지 않습니다. 관리자에게 그룹 추가를 요청한 뒤 다시 로그인하세요.",
  "The identity provider did not let you in, or the sign-in was cancelled.":
    "인증 서버가 로그인을 거부했거나 로그인이 취소되었습니다.",
  "The identity provider could not be used. Try again. The server's log has the cause.":
    "인증 서버와 통신하지 못했습니다. 다시 시도하세요. 원인은 서버 로그에 있습니다.",
  "That sign-in has expired, or began in another window. Try again.":
    "로그인 요청이 만료되었거나 다른 창에서 시작되었습니다. 다시 시도하세요.",
  "Pabal cannot record a session just now. Try again.":
    "지금은 세션을 저장할 수 없습니다. 다시 시도하세요.",
  "Realtime": "실시간",
  "Bulk": "대량",
  "Ad": "광고",
  "Push": "푸시",
  "SMS": "문자",
  "AlimTalk": "알림톡",
  "Inbox": "알림함",
  "User id": "사용자 ID",
  "Phone number": "전화번호",
  "Email address": "이메일 주소",
  "FCM token": "FCM 토큰",
  "APNs token": "APNs 토큰",
  "Web Push subscription": "웹 푸시 구독",
  "Go back": "돌아가기",
  "Clear": "초기화",
  "More filters": "상세 필터",
  "Loading": "불러오는 중",
  "This could not be loaded": "불러오지 못했습니다",
  "This is from {time}.": "{time} 기준 내용입니다.",
  "Show more": "더 보기",
});
