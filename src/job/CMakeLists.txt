tutti_room(job USES base model)
