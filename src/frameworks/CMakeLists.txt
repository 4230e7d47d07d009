tutti_room(frameworks USES base model cluster job workload)
