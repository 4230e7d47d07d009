tutti_room(cluster USES base)
