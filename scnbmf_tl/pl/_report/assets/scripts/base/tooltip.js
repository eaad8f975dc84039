// The tooltip. It follows a mouse, and answers a tap.

const TOOLTIP_GAP = 14;
const tooltip = document.getElementById("tooltip");
const hideTooltip = () => (tooltip.hidden = true);

function showTooltip(text, { clientX, clientY }) {
  tooltip.textContent = text ?? "";
  tooltip.hidden = !text;
  // It goes to the other side of the pointer where it would leave the window.
  const place = (at, size, room) =>
    Math.max(at + TOOLTIP_GAP + size < room ? at + TOOLTIP_GAP : at - TOOLTIP_GAP - size, 0);
  const { clientWidth, clientHeight } = document.documentElement;
  tooltip.style.left = `${place(clientX, tooltip.offsetWidth, clientWidth)}px`;
  tooltip.style.top = `${place(clientY, tooltip.offsetHeight, clientHeight)}px`;
}

/** Show `describe(event)` for a pointer over `target`. */
function attachTooltip(target, describe) {
  target.onpointermove = target.onpointerup = (event) => showTooltip(describe(event), event);
  // A finger leaves as soon as it is lifted, so its tooltip stays until the next touch.
  target.onpointerleave = ({ pointerType }) => pointerType === "touch" || hideTooltip();
}

addEventListener("pointerdown", hideTooltip);
addEventListener("wheel", hideTooltip);
