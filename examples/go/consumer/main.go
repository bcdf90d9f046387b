// Usage: consumer TOPIC GROUP
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	holdmq "example.com/orders/holdmq/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

func handle(message *holdmq.Message) {
	words := append([]string{string(message.Body), message.Tag}, message.Keys...)
	for name, value := range message.Properties {
		words = append(words, name+"="+value)
	}
	fmt.Println(strings.Join(words, " "))
}

func consume(sidecar holdmq.SidecarServiceClient, interest *holdmq.Interest) error {
	// One message of the largest size is a little over gRPC's default limit.
	stream, err := sidecar.Subscribe(context.Background(), grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(8<<20))
	if err != nil {
		return err
	}
	// If a Send fails, Recv tells why.
	_ = stream.Send(&holdmq.SubscribeRequest{Interest: interest})
	for {
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, delivery := range reply.Deliveries {
			handle(delivery.Message)
			_ = stream.Send(&holdmq.SubscribeRequest{Acks: []string{delivery.ReceiptHandle}})
		}
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("Usage: consumer TOPIC GROUP")
	}
	address := cmp.Or(os.Getenv("HOLDMQ_SIDECAR"), "127.0.0.1:8081")
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	for {
		err := consume(holdmq.NewSidecarServiceClient(connection), &holdmq.Interest{Topic: os.Args[1], Group: os.Args[2]})
		// Either of these means that the sidecar is restarting. What was not acknowledged comes again.
		if err != io.EOF && status.Code(err) != codes.Unavailable {
			log.Fatal(err)
		}
		time.Sleep(time.Second)
	}
}
