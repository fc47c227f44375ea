/** A button with a small picture. The pictures are paths, so that no font need have them. */

const PATHS = {
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 2.5h11v11h-11zM6 6h4v4H6z",
  full: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  up: "M4 10l4-4 4 4",
  down: "M4 6l4 4 4-4",
  previous: "M10 4L6 8l4 4",
  next: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  more: "M3 8h.5M7.75 8h.5M12.5 8h.5",
};

interface Props {
  name: keyof typeof PATHS;
  label: string;
  expanded?: boolean;
  onClick(event: MouseEvent): void;
}

export function Icon({ name, label, expanded, onClick }: Props) {
  return (
    <button
      type="button"
      class={`icon ${name}`}
      title={label}
      aria-label={label}
      aria-expanded={expanded}
      onClick={onClick}
    >
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <path d={PATHS[name]} />
      </svg>
    </button>
  );
}
