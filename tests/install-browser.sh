#!/bin/sh
# Makes sure that the browser tests have a Chromium: one on PATH, else Debian's, else Playwright's.
set -eu
for name in chromium-headless-shell chromium chromium-browser google-chrome; do
  command -v "$name" >/dev/null && exit 0
done
sudo=""
[ "$(id -u)" = 0 ] || sudo="sudo -n"
if command -v apt-get >/dev/null && $sudo apt-get update -qq &&
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    chromium chromium-headless-shell fonts-liberation; then
  exit 0
fi
.venv/bin/playwright install chromium
