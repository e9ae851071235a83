// MLflow shows a page in a sandboxed frame, where a link can neither save a file nor go to a section.

document.documentElement.classList.toggle("framed", window.top !== window);

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || window.top === window) return;
  event.preventDefault();
  document.getElementById(link.getAttribute("href").slice(1))?.scrollIntoView();
});
