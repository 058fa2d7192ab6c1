// Nobody scrolls a wall screen, so its type takes the largest size at which everything fits.

const SMALLEST_PX = 11;
const NARROWEST_REM = 72;
const root = document.documentElement;
let timer;

/** Keeps `content` as tall as the window. Given nothing, it goes back to the usual layout. */
export function fitToWall(content) {
  clearInterval(timer);
  root.style.fontSize = "";
  root.classList.toggle("wall", Boolean(content));
  if (content) timer = setInterval(() => fit(content), 250);
}

function fit(content) {
  if (!content.isConnected) return fitToWall(null);
  if (content.querySelector(".loading")) return;
  const size = parseFloat(getComputedStyle(root).fontSize);
  const room = innerHeight / content.offsetHeight;
  const best = Math.max(SMALLEST_PX, Math.min(size * room * 0.99, innerWidth / NARROWEST_REM));
  if (room < 1 || Math.abs(best / size - 1) > 0.03) root.style.fontSize = `${best}px`;
}
