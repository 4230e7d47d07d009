tutti_room(model USES base)
