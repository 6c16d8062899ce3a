// What the server says of itself. In `headers`, null stands for a bearer token.

export const config = JSON.parse(document.documentElement.dataset.config);

// This file is at <root>/console/config.js, wherever the app is mounted.
export const apiUrl = new URL("..", import.meta.url).href.slice(0, -1) + config.prefix;
