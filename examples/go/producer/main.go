// Usage: producer TOPIC BODY...
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	holdmq "example.com/orders/holdmq/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("Usage: producer TOPIC BODY...")
	}
	address := cmp.Or(os.Getenv("HOLDMQ_SIDECAR"), "127.0.0.1:8081")
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	request := &holdmq.PublishRequest{Topic: os.Args[1]}
	for _, body := range os.Args[2:] {
		request.Messages = append(request.Messages, &holdmq.Message{
			Body: []byte(body), Tag: "paid", Keys: []string{"order-17"}, Properties: map[string]string{"region": "eu"},
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	reply, err := holdmq.NewSidecarServiceClient(connection).Publish(ctx, request, grpc.WaitForReady(true))
	if err != nil {
		log.Fatal(err)
	}

	for _, result := range reply.Results {
		if result.Error != nil {
			log.Fatalln(result.Error.Problem, result.Error.Remedy)
		}
		fmt.Println("stored", result.MessageId)
	}
}
