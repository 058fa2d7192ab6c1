// An audience's conditions on attributes, as people type them: one on each line.

const LINE = /^([^=<>!]+?)\s*(>=|<=|=|>|<)\s*([^=<>\s].*)$/;
const VALUE = /\s*("[^"]*"|[^,]+)/g;
const LITERAL = /^(true|false|-?(0|[1-9]\d{0,14})(\.\d+)?)$/;
const BOUNDS = { ">=": "gte", "<=": "lte", ">": "gt", "<": "lt" };
const SIGNS = Object.fromEntries(Object.entries(BOUNDS).map(([sign, bound]) => [bound, sign]));

const isRange = (condition) => typeof condition === "object" && !Array.isArray(condition);

/** Quotation marks make text of what would be a number, or has a comma. */
const readValue = (text) =>
  LITERAL.test(text) ? JSON.parse(text) : text.replace(/^"(.*)"$/, "$1");

/** Returns the API's `attributes`. Throws what `refusal` makes of a line that is unclear. */
export function parseConditions(text, refusal) {
  const conditions = new Map();
  const lines = text.split("\n").map((line) => line.trim());
  for (const line of lines.filter(Boolean)) {
    const [, name, sign, rest] = line.match(LINE) ?? [];
    if (!name) throw refusal(line);
    const values = [...rest.matchAll(VALUE)].map(([, value]) => readValue(value.trim()));
    const earlier = conditions.get(name);
    const bound = BOUNDS[sign];
    const completesRange = bound && isRange(earlier) && !(bound in earlier);
    if ((conditions.has(name) && !completesRange) || (bound && values.length !== 1))
      throw refusal(line);
    const equal = values.length === 1 ? values[0] : values;
    conditions.set(name, bound ? { ...earlier, [bound]: values[0] } : equal);
  }
  return Object.fromEntries(conditions);
}

/** Returns an audience's conditions as lines. */
export const conditionLines = ({ attributes = {}, ...others }) =>
  [...Object.entries(attributes), ...Object.entries(others)].flatMap(([name, condition]) =>
    isRange(condition)
      ? Object.entries(condition).map(([bound, value]) => `${name} ${SIGNS[bound]} ${value}`)
      : `${name} = ${[condition].flat().join(", ")}`,
  );
