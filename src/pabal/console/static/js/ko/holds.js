import { translator } from "../i18n.js";

export const t = translator({
  "Give a template, caller, campaign or lane.":
    "템플릿, 호출자, 캠페인, 레인 중 하나 이상을 지정하세요.",
  "Messages with {scope} will wait until you release or discard them.":
    "해제하거나 폐기할 때까지 다음 조건의 메시지가 발송되지 않습니다: {scope}",
  "Place this hold?": "발송을 보류할까요?",
  "Hold them": "보류하기",
  "The hold is in place.": "보류를 설정했습니다.",
  "Stop new, queued and retrying messages within two seconds. Held messages still expire.":
    "새 메시지와 대기·재시도 중인 메시지를 2초 안에 멈춥니다. 보류 중에도 유효 기간이 지나면 만료됩니다.",
  "Hold messages that meet every condition": "모든 조건에 맞는 메시지 보류",
  "Note": "메모",
  "Why, for the next person": "동료가 볼 보류 사유",
  "Place hold": "보류 설정",
  "template {template}": "템플릿 {template}",
  "caller {caller}": "호출자 {caller}",
  "campaign {campaign}": "캠페인 {campaign}",
  "lane {lane}": "{lane} 레인",
  " and ": ", ",
  "Nothing is held": "보류 중인 메시지가 없습니다",
  "Every message goes out as it comes.": "모든 메시지가 접수되는 대로 발송됩니다.",
  "Messages with": "조건",
  "End": "처리",
  "Placed": "설정",
  "Release this hold?": "보류를 해제할까요?",
  "Held messages with {scope} go out, unless they have expired.":
    "다음 조건으로 보류된 메시지 중 만료되지 않은 것이 발송됩니다: {scope}",
  "Send them": "발송하기",
  "Discard what this hold caught?": "보류된 메시지를 폐기할까요?",
  "Unsent messages with {scope} are cancelled for good. Later ones go out again.":
    "조건({scope})에 맞는 미발송 메시지가 취소되며 되돌릴 수 없습니다. 이후에 접수되는 메시지는 정상 발송됩니다.",
  "Messages with {scope}": "보류 조건: {scope}",
  "Placed {time} by {name}": "{time}에 {name} 님이 설정",
  "Its figures cannot be counted just now.": "지금은 건수를 집계할 수 없습니다.",
  "Held now": "현재 보류",
  "Got out in the hour before": "보류 전 1시간 발송",
  "Got out since": "보류 후 발송",
  "Release": "해제",
  "Discard": "폐기",
  "The hold is released.": "보류를 해제했습니다.",
  "The held messages are discarded.": "보류된 메시지를 폐기했습니다.",
});
