format: 2
type: container_upload
summary: A file placed in the code execution container. Its content is not in the prompt.
roles: [user, assistant]
fields:
  file_id: {type: string, required: true}
frame: {old: 30, new: 40}
