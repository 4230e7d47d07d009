tutti_room(base)
