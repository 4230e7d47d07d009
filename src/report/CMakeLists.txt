tutti_room(report USES base formats)
