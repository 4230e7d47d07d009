tutti_room(predict USES base cluster job workload)
