"""The same agents in each framework, as their users would write them. None of these modules imports durabridge.

Each has these functions, whose agents reach the model at `backend.url()` and use the tools of `backend`:

- `desk()`, named "desk", with the tools `look_up`, `track` (sync), `send_mail`, `refund` (which needs approval in the
  framework's own way) and `research`, which runs a sub-agent that has the tool `search`.
- `extractor()`, whose structured output is an `Invoice`.
- `personal()`, with the tools `who_am_i()`, `note(text)` and `notes()`, which use the framework's dependencies or
  context. `personal_options(name_in)` gives the options of `app.add` that make those from `ctx`, with `name_in(ctx)`.
- `triage()`, which has a tool with "transfer" in its name, to hand over to an agent "billing" that has `refund`.
- `with_mcp(url)`, whose tools are those of that MCP server.
- `async run_outside(agent, text)`, which runs one in the framework's own way and returns its text.

Every agent's instructions are `backend.instructions(role)`, made anew for each call where the framework allows.
"""
