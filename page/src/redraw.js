// Gathers every wish for a new picture into one for each frame.

let draw = () => {};
let isAsked = false;

/** @param {() => void} how */
export function drawWith(how) {
  draw = how;
  redraw();
}

export function redraw() {
  if (isAsked) return;
  isAsked = true;
  requestAnimationFrame(() => {
    isAsked = false;
    draw();
  });
}
