// Alerts' titles in Korean, by their condition. `name` is the subject's, as in `vendor:solapi`.

import { LANES } from "../names.js";

const TITLES = {
  "kafka-away": () => "Kafka를 사용할 수 없습니다",
  "redis-away": () => "Redis를 사용할 수 없습니다",
  "database-away": () => "데이터베이스를 사용할 수 없습니다",
  "disk-failing": () => "내장 저장소 파일을 사용할 수 없습니다",
  "redis-evicting": () => "Redis가 메모리 부족으로 키를 삭제하고 있습니다",
  "credentials-refused": (name) => `${name} 벤더가 계정을 거부합니다`,
  "breaker-open": (name) => `${name} 벤더 호출이 실패하고 있습니다`,
  "calls-failing": (name) => `${name} 벤더 호출이 실패하고 있습니다`,
  "everything-rejected": (name) => `${name} 벤더가 메시지를 거의 모두 거부합니다`,
  "receipts-failing": (name) => `${name} 벤더의 메시지가 도달하지 않습니다`,
  "stage-silent": () => "대기 중인 작업을 처리할 프로세스가 없습니다",
  "partition-stalled": (name) => `${name ? `${LANES[name]} 레인의 ` : ""}파티션 처리가 멈췄습니다`,
  "lane-late": (name) => `${LANES[name]} 레인이 지연되고 있습니다`,
  "messages-overdue": (name) => `${LANES[name]} 레인의 메시지가 발송 시각을 넘겼습니다`,
  "history-behind": () => "발송 이력 기록이 지연되고 있습니다",
  "dead-letters-growing": () => "데드 레터가 늘고 있습니다",
  "budget-spent": (name) => `${name}의 이번 달 예산이 소진되어 유료 메시지가 거부됩니다`,
  "budget-nearly-spent": (name) => `${name}의 이번 달 예산이 거의 소진되었습니다`,
  "receiver-refusing": (name) => `경보 수신처 ${name}에서 경보를 거부합니다`,
  "reload-failing": () => "새 인증 정보를 불러오지 못했습니다",
};

/** Gives nothing for a condition that only a newer release knows. */
export const koreanTitle = ({ condition, subject }) =>
  TITLES[condition]?.(subject.split(":").slice(1).join(":"));
