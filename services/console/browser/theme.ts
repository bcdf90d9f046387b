const THEME_KEY = 'holdmq-theme';

/** Until the user chooses, the system's setting decides. */
export function restoreTheme(): void {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? '';
}

export function switchTheme(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (localStorage.getItem(THEME_KEY) ?? system) === 'dark' ? 'light' : 'dark';
  if (next === system) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, next);
  restoreTheme();
}
