import { defineConfig } from "vitest/config";

export default defineConfig({ test: { include: ["js/**/*.test.ts"], testTimeout: 120_000 } });
