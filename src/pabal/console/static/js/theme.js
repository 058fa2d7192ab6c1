// The system's choice of light or dark holds until the person makes their own.

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("pabal-theme") ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = localStorage.getItem("pabal-theme") ?? system;
  localStorage.setItem("pabal-theme", current === "dark" ? "light" : "dark");
  applyTheme();
}
