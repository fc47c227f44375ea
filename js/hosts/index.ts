/**
 * The browser hosts. The build wraps each one's code in a function and hands that to the host, so that a
 * viewer can write its own text into a page that it saves.
 */

export { lab } from "./lab";
export { embedded } from "./output";
export { page } from "./page";
export { widget } from "./widget";
