"""The generator of homes. It needs the extra `render`, and only `wmir render` imports it."""
