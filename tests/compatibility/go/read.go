// Reads partition 0 of a topic with kafka-go, and prints each record up to a given offset.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

func main() {
	last, err := strconv.ParseInt(os.Args[3], 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: strings.Split(os.Args[1], ","), Topic: os.Args[2]})
	limit, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for offset := int64(-1); offset < last; {
		record, err := reader.ReadMessage(limit)
		if err != nil {
			log.Fatal(err)
		}
		offset = record.Offset
		fmt.Printf("%d %s=%s\n", offset, record.Key, record.Value)
	}
}
