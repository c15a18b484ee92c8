// A page shows before its modules run, so a button pressed until then waits for them.
// This is no module, so that it runs before there is a button.

{
  let pressed;
  const hold = (event) => {
    const button = event.target.closest("button");
    if (!button) return;
    event.preventDefault();
    pressed = button;
  };
  addEventListener("click", hold); // Enter in a field also clicks its form's button
  addEventListener("DOMContentLoaded", () => {
    removeEventListener("click", hold);
    pressed?.click();
  });
}
