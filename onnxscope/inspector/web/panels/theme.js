// Follows the host's light or dark theme.

function hostIsDark(media) {
  const { jpThemeLight, vscodeThemeKind, theme: marimo } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "false";
  if (vscodeThemeKind) return !vscodeThemeKind.includes("light");
  if (marimo === "dark" || marimo === "light") return marimo === "dark";
  const colab = document.documentElement.getAttribute("theme");
  return colab ? colab === "dark" : media.matches;
}

/** @param {App} app */
export function setTheme(app, isDark) {
  const changes = app.isDark !== isDark;
  app.isDark = isDark;
  app.element.dataset.theme = isDark ? "dark" : "light";
  if (changes) app.emit("theme");
}

/**
 * Returns a function that stops following.
 * @param {App} app
 */
export function followTheme(app) {
  const media = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => setTheme(app, hostIsDark(media));
  const observer = new MutationObserver(follow);
  observer.observe(document.body, {
    attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind", "data-theme"],
  });
  observer.observe(document.documentElement, { attributeFilter: ["theme"] });
  media.addEventListener("change", follow);
  follow();
  return () => {
    observer.disconnect();
    media.removeEventListener("change", follow);
  };
}
