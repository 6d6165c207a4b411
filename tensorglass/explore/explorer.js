// While a control has the focus, a plain key is the control's. JupyterLab would take the arrows to
// leave the cell, and "m" to make it Markdown. Shift+Enter, Ctrl+S and Escape stay JupyterLab's.
(() => {
  if (window.tensorglassKeys) return;
  window.tensorglassKeys = true;
  window.addEventListener("keydown", (event) => {
    const { key, ctrlKey, metaKey, altKey, shiftKey } = event;
    const isJupyters = ctrlKey || metaKey || key === "Escape" || (key === "Enter" && (shiftKey || altKey));
    // On the control itself: JupyterLab's shortcuts match whatever has the focus, and look no higher.
    if (event.target.closest?.(".tg-explorer")) event.target.toggleAttribute("data-lm-suppress-shortcuts", !isJupyters);
  }, true);
})();
