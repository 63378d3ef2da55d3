"""Making a conversation smaller: what must stay, what goes, and what is written in its place.

The words used here:

- A *unit* is a message, or tool calls with their results, which stay or go together. An *exchange* is a unit
  of calls and results. A *protected* unit always stays.
- A *note* is a message that we write. The *record* is the notes that list what was removed, one at each
  *gap*, and an *entry* is one item of it.
- A *finding* is an old call that stays with only the useful part of its result.
- The *allowance* is the tokens that the record and the findings share. An item's *worth* is its rank for it.
- A call's *subject* is an argument that says what it is about, such as a path, a URL or an id.
- A *placeholder* is a line in a result that says what is missing from it.
"""
