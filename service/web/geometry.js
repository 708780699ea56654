// A box is `{x, y, width, height}`, and a point or an offset is `{x, y}`. The origin is the top-left corner.

export const clamp = (value, min, max) => Math.max(min, Math.min(value, max));
export const getCenter = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });
export const getArea = ({ width, height }) => width * height;
export const getDistance = (first, second) => Math.hypot(first.x - second.x, first.y - second.y);

/** Return the box that has the points `first` and `second` as opposite corners. */
export function createBox(first, second) {
  return {
    x: Math.min(first.x, second.x),
    y: Math.min(first.y, second.y),
    width: Math.abs(second.x - first.x),
    height: Math.abs(second.y - first.y),
  };
}

/** Return the `{width, height}` of the intersection of two boxes. A side is 0 if they are disjoint. */
export function measureIntersection(first, second) {
  const measureOverlap = (axis, side) => {
    const end = Math.min(first[axis] + first[side], second[axis] + second[side]);
    return Math.max(end - Math.max(first[axis], second[axis]), 0);
  };
  return { width: measureOverlap("x", "width"), height: measureOverlap("y", "height") };
}

/** Return a box with its `edges` (compass letters, such as "ne") moved by `offset`. "" moves all four. */
export function moveEdges({ x, y, width, height }, edges, offset) {
  const getShift = (edge, axis) => (edges === "" || edges.includes(edge) ? offset[axis] : 0);
  return createBox(
    { x: x + getShift("w", "x"), y: y + getShift("n", "y") },
    { x: x + width + getShift("e", "x"), y: y + height + getShift("s", "y") },
  );
}

/** Return the edges of `box` within `tolerance` of `point`: "ne" at a corner, "" inside, and null outside. */
export function hitTestEdges(box, point, tolerance) {
  const testAxis = (position, length, startEdge, endEdge) => {
    const innerTolerance = Math.min(tolerance, length / 4);
    if (position < -tolerance || position > length + tolerance) return null;
    if (position < innerTolerance) return startEdge;
    return position > length - innerTolerance ? endEdge : "";
  };
  const vertical = testAxis(point.y - box.y, box.height, "n", "s");
  const horizontal = testAxis(point.x - box.x, box.width, "w", "e");
  return vertical === null || horizontal === null ? null : vertical + horizontal;
}
