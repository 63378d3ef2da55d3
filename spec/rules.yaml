shape:
  remedy: Give it the shape that the API documents.
role:
  remedy: Move the block to a message of a role that may carry it.
extra:
  remedy: Leave the field out.
surrogate:
  remedy: Replace lone surrogates with U+FFFD.
empty:
  remedy: Give it content, or leave it out.
blank-system:
  remedy: Leave the block out of `system`.
id:
  remedy: Use only letters, digits, _ and - in the call and in its result.
name:
  remedy: Give a call a name of 1 to 200 characters, and each tool a name of its own.
unique:
  remedy: Rename the call and its result together.
pair:
  remedy: Answer every call at the start of the next user turn.
orphan:
  remedy: Restore the call just before it, or send its content as text.
single:
  remedy: Send one result for each call.
is-error:
  remedy: Give an error result some text and nothing else, and set `is_error` or `status`, not both.
mixed:
  remedy: Keep only that type in the result, and put the rest behind the results.
async:
  remedy: Declare the wait tool and the called tool in `tools`.
server:
  remedy: Send only tool results until the server tool has answered, or leave its call out.
code:
  remedy: While code waits for a tool, send the `container` id and only text results.
ref:
  remedy: Declare the tool in `tools`, or leave the reference out.
system:
  remedy: Put a system message between a user turn and an assistant turn, on a model that takes one.
first:
  remedy: Start with a user message.
prefill:
  remedy: End with a user message.
trail:
  remedy: Strip the white space.
think-edit:
  remedy: Send thinking exactly as it came, or leave it out.
think-last:
  remedy: Leave out thinking that nothing follows.
cite:
  remedy: Renumber the citation, or leave it out.
cache-4:
  remedy: Remove the oldest markers, and any on a block that cannot be cached.
cache-ttl:
  remedy: Put every 1h marker before the 5m ones.
cache-place:
  remedy: Put the marker on the result itself, or on a tool that is not deferred.
compact:
  remedy: Send one signed block, first, in place of the messages that it summarises.
fallback:
  trait: hands_over
  remedy: Leave out the thinking and the calls that came before the last fallback.
media:
  remedy: Send a JPEG, PNG, GIF or WebP image, or a PDF, as plain base64 under its own `media_type`, or by a link that the API can fetch.
image:
  trait: pixels
  remedy: Scale the image down.
limit:
  remedy: Send less; `fit_request` does that.
too-long:
  remedy: Send less; a budget or `fit_request` does that.
thread:
  remedy: Send the whole conversation; give the SDK's tool runner `thread=False`.
refused:
  remedy: Leave out what this server has rejected; a budget does that.
