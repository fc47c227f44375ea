/**
 * Every browser host, in one bundle. The build wraps it in a function and hands that to the host,
 * so that a viewer can write its own text into a page that it saves. A page that Python saves has
 * `page` alone, which is less to compile.
 */

export { lab } from "./lab";
export { embedded } from "./output";
export { page } from "./page";
export { widget } from "./widget";
