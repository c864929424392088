// Airflow shows the page in a frame, whose sandbox ignores target="_top". A link in Airflow's own document is followed
// by the whole window, so that reports and DAG runs get an address that can be shared.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[target=_top]");
  if (link && window.parent !== window && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    Object.assign(window.parent.document.createElement("a"), { href: link.getAttribute("href") }).click();
  }
});

// A frame follows Airflow's switch by itself. A page in a window of its own has to look the choice up.
const theme = localStorage.getItem("theme");
if (window.parent === window && (theme === "light" || theme === "dark")) {
  document.documentElement.style.colorScheme = theme;
}

// A report may run no script, so the server is told the theme, and asked again.
if (document.getElementById("ask-theme")) {
  document.cookie = `mlcore_theme=${theme}; path=/; max-age=60; samesite=lax`;
  if (document.cookie.includes("mlcore_theme=")) location.reload();
}
