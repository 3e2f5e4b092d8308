// The form for a new batch. It works without this, which only says things sooner.
"use strict";

(() => {
  const form = document.getElementById("batch-form");
  const { files, table, command } = form.elements;
  const ROOM_FOR_FIELDS_BYTES = 1 << 20;
  const ROOM_FOR_FIELDS = 100;

  form.addEventListener("htmx:configRequest", ({ detail }) => {
    detail.parameters.chosen = [...files.files].map((file) => file.name);
    detail.parameters.table_chosen = table.files.length ? "1" : "";
  });

  // The coordinator refuses a request that is too large before it has read it, so it cannot hand the form back.
  form.addEventListener("submit", (event) => {
    const size = [...files.files, ...table.files].reduce((sum, file) => sum + file.size, 0);
    const count = files.files.length + form.querySelectorAll("[name=kept]:checked").length;
    const excess = size > form.dataset.mostBytes - ROOM_FOR_FIELDS_BYTES ? "large" : count > form.dataset.mostParts - ROOM_FOR_FIELDS ? "many" : "";
    if (excess) {
      event.preventDefault();
      files.setCustomValidity(`These files are too ${excess} to send from here. Use moorage run -i, which has no such limit.`);
      files.reportValidity();
    }
  });
  files.addEventListener("change", () => files.setCustomValidity(""));

  command.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
})();
