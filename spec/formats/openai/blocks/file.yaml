type: file
summary: A PDF or a text file. An uploaded file, or one of another kind, has no equivalent.
places: [user, result]
forms:
  - is: document
    fields:
      file.file_data: {to: source, as: file_url}
      file.filename: {to: title, optional: true, otherwise: document.pdf}
counts_as: document
lacks:
  context: A file has no note on its context.
  citations: A file cannot be cited.
